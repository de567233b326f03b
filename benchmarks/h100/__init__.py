"""Compiles Hornwork for H100s on a machine that has none, and checks what the compilers make."""
