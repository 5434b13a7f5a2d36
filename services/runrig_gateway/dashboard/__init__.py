"""The dashboard. Its pages call the API's own routes as their reader, so rights are the same."""
