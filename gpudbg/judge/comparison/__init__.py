"""Two arrays in, the wrong cells out. It knows nothing of recipes or captures."""
