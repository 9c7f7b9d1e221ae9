-- +goose NO TRANSACTION
-- +goose Up
-- caller_key is the client's key and a hash of its OIDC issuer and subject; null without OIDC. The first caller of a key
-- stores it unchanged in the column key, where a service that ignores callers finds it. Later ones store caller_key there.
alter table idempotency_keys add column if not exists caller_key text collate "C";

-- An interrupted build leaves an invalid index.
drop index concurrently if exists idempotency_keys_by_caller;
create unique index concurrently idempotency_keys_by_caller on idempotency_keys (caller_key) where caller_key is not null;
