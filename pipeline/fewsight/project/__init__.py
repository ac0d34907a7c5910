"""A DVC project: its params, what they switch on, presets, and starting a new one."""
