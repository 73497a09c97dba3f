"""Starting long processes so that whoever drives them may die at any moment."""
