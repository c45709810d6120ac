#!/bin/sh
# Put the API and the workers back on an earlier image. Stored jobs are left as they are.
set -eu
cd "$(dirname "$0")"

fail() {
    echo "$1" >&2
    exit "${2:-1}"
}

case "${1:-}" in
'' | -* | *[!A-Za-z0-9_.-]*) fail "Usage: $0 RELEASE. To list them: docker image ls jobkeel-app" 2 ;;
esac
export RELEASE="$1"

docker image inspect "jobkeel-app:$RELEASE" >/dev/null ||
    fail "This machine has no image jobkeel-app:$RELEASE. Nothing was changed."
docker compose run --rm --no-deps -T worker jobkeel status >/dev/null ||
    fail "Release $RELEASE cannot read the store. Nothing was changed. See README.md, Rollback."

# Written down first, so that a later `docker compose up` does not bring the bad release back.
umask 077
touch .env
{ grep -v '^RELEASE=' .env || [ $? -eq 1 ]; } >.env.new
echo "RELEASE=$RELEASE" >>.env.new
mv .env.new .env

docker compose up --detach --no-build --no-deps api worker
docker compose exec -T api python - <smoke.py ||
    fail "Release $RELEASE is up, but a job did not get through. See: docker compose logs"
echo "Rolled back to $RELEASE."
