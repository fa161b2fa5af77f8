"""Checking and measuring operations on a device."""
