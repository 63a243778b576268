"""Makes, describes and stores tunings. The part that answers calls is in `learned` and `engine`."""
