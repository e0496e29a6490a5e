"""One model of a whole site: photos in any order and several clips, joined by their appearance."""
