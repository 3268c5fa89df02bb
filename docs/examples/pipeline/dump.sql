COPY (SELECT shop, product, cents FROM orders WHERE placed >= :'from' AND placed < :'to')
TO STDOUT (FORMAT csv, HEADER);
