"""Kernels of Hornwork's own for a CPU, written in one backend's operations."""
