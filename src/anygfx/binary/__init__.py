"""AMD's binary formats: code objects, and the instructions in them."""
