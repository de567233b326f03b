"""Groups of flags that several tasks have. They hold fields, and no behavior."""
