"""Typed, durable access to Tasks, and the index that lists them."""
