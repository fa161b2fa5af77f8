"""Devices, their memory, streams and modules. Each backend is one file behind `backend.Backend`."""
