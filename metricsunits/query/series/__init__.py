"""Reading a table by series, with a bounded part of it in memory."""
