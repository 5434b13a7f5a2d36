"""What goes into a slot before its task, and comes out after: all of it outside the runner."""
