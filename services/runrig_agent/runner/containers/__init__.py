"""Running a task in a container, through Podman, Docker or Apptainer."""
