# Waits until each service accepts connections, and then runs the command in the further arguments.
# The first argument is the time limit in seconds, and the second lists the services as NAME=PORT.
limit=$1 services=$2
shift 2
for service in $services; do
    until (exec 3<>"/dev/tcp/127.0.0.1/${service#*=}") 2>/dev/null; do
        [ "$SECONDS" -le "$limit" ] || exit 1
        sleep 0.05
    done
    echo "The service \`${service%=*}\` is ready."
done
exec "$@"
