"""Reading, checking and augmenting the data of tasks."""
