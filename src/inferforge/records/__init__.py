"""Durable logs, blobs and locks. Nothing here knows what is stored in them."""
