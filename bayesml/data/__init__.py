"""Reading users' tables: columns, the schema that encodes them, and the dataset of a fit."""
