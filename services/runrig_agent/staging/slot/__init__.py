"""What is in a slot folder: copying it in, reading it safely, and seeing what has changed."""
