"""One of each kind of plug-in. docs/extending.md goes through them."""
