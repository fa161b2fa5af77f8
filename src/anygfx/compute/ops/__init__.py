"""Each operation checks its operands' layouts and plans kernel launches. No plan needs a device."""
