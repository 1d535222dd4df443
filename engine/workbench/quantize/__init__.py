"""Quantize a float model to QDQ: uint8 values, and int8 weights with a scale a channel."""
