"""What a person or an agent can ask for. Each operation is written once, and every front end calls it."""
