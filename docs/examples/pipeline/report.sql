SELECT kind, name, orders, cents FROM totals WHERE day = :'day' ORDER BY kind, name;
