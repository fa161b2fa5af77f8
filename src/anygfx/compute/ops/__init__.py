"""The operations. Each declares itself with `opinfo.declare`, in NAME.py or in NAME/functions.py."""
