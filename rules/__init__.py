"""graphfix's built-in rules, a file for each family of operators."""
