#!/bin/sh
# A worker that answers each file's name with its size. It needs no jq, as every line that it
# reads has the same form: {"index":7,"item":"TEXT"}.

echo '{"ready": true}'
while IFS= read -r line; do
    index=${line#'{"index":'}
    index=${index%%,*}
    item=${line#*'"item":"'}
    item=${item%'"}'}
    case $item in
    *\\*) # a JSON escape, for a quote, a backslash or a control character
        echo "{\"index\": $index, \"error\": \"this worker takes only plain names\"}" ;;
    *)
        if size=$(wc -c <"$item"); then
            echo "{\"index\": $index, \"result\": $size}"
        else
            echo "{\"index\": $index, \"error\": \"cannot read it\"}"
        fi ;;
    esac
done
