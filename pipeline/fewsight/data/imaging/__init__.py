"""The steps between an image file and 8-bit sRGB that Pillow does not take."""
