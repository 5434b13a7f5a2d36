set -euo pipefail
data=$PGDATA
programs=$(echo /usr/lib/postgresql/*/bin)
as_postgres=(setpriv --reuid postgres --regid postgres --init-groups)

if [ ! -e $data/PG_VERSION ]; then
    install -d -m 700 -o postgres $data
    "${as_postgres[@]}" "$programs/initdb" -D $data -E UTF8 --pwfile "$POSTGRES_PASSWORD_FILE"
    echo 'host all all all scram-sha-256' >>$data/pg_hba.conf
    cat /docker-entrypoint-initdb.d/*.sql | "${as_postgres[@]}" "$programs/postgres" --single -D $data
fi
exec "${as_postgres[@]}" "$programs/postgres" -D $data -h '*' -k /tmp
