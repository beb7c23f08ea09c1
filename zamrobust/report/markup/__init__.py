"""Tables and paragraphs of plain strings, in each format. Nothing here knows of audits."""
