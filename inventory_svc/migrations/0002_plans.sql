-- Both stay null unless the plan has been extended, or an operator has stepped in.
ALTER TABLE reservations ADD terms jsonb, ADD facts jsonb;
