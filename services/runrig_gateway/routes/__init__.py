"""The routes under /v1, in modules by noun. docs/http.md lists them."""
