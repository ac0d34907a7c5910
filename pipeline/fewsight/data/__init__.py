"""From the files that users have to one dataset format, its splits and its episodes."""
