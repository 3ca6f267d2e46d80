-- They stay null unless the plan is extended or orchestrated, or an operator has stepped in.
ALTER TABLE orders ADD terms jsonb, ADD facts jsonb, ADD history text[];
