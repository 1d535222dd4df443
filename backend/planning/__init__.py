"""Turns a lowered model into one program over its symbolic sizes."""
