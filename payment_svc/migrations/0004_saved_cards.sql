ALTER TABLE payments ADD payment_customer text, ADD off_session boolean NOT NULL DEFAULT false;
