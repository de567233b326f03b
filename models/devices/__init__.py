"""Patches that make Keras' `fit` give the same result on several devices as on one."""
