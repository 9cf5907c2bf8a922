"""Files, tables, archives and progress. Nothing here knows of X-rays."""
