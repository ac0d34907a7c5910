"""The forms in which datasets come, one a file. `layout` finds which one a folder holds."""
