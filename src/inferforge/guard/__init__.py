"""The Safety Guard's rules: what an agent may do, and what may reach a record."""
