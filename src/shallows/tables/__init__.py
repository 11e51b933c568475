"""Reading users' tables: what each column holds, and one number for each cell."""
