"""Groups of flags that several tasks share, with the checks of their values."""
