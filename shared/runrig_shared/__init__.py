"""What two or more of Runrig's parts need. Internal, apart from the events on the wire."""
