// One work item for each number.
kernel void mark_primes(ulong first, global uchar *marks)
{
    ulong number = first + get_global_id(0);
    bool prime = number == 2 || (number > 2 && number % 2 == 1);
    for (ulong d = 3; prime && d * d <= number; d += 2)
        prime = number % d != 0;
    marks[get_global_id(0)] = prime;
}
