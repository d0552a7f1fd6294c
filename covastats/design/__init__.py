"""A formula and a table, or arrays, become one sample of rows and one matrix. Every use of formulaic is here."""
