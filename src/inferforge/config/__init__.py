"""Reading the files that users write, with errors that give the file and line."""
