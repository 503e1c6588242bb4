"""Reading what users pass in: rows, tables, labels, task ids, weights and seeds."""
