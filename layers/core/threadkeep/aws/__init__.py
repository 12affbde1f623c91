"""The code that runs only on AWS. Importing this package loads no SDK."""
