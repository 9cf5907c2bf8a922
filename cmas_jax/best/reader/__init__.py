"""The reader: each finding's probability, side, zone and map, learned from what the reports mention."""
