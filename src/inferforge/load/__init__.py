"""The load generator: sends OpenAI-style traffic to a server and times what streams back."""
