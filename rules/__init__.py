"""graphfix's built-in rules, a folder for each family of operators."""
