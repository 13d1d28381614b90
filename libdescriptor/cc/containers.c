// Bodies for the parts of std::map, std::set and std::list that GCC's C++ library keeps in its shared
// object. They move pointers, so shadows must follow them. Only derivatives use these.
#include <stdbool.h>

// A tree's header is red. Its parent is the root, and its children are the first and last nodes.
typedef struct Node {
    int black;
    struct Node *parent, *left, *right;
} Node;

Node* next(Node*) __asm__("_ZSt18_Rb_tree_incrementPSt18_Rb_tree_node_base");
Node* next_const(Node*) __asm__("_ZSt18_Rb_tree_incrementPKSt18_Rb_tree_node_base");
Node* previous(Node*) __asm__("_ZSt18_Rb_tree_decrementPSt18_Rb_tree_node_base");
Node* previous_const(Node*) __asm__("_ZSt18_Rb_tree_decrementPKSt18_Rb_tree_node_base");
void insert(bool, Node*, Node*, Node*) __asm__("_ZSt29_Rb_tree_insert_and_rebalancebPSt18_Rb_tree_node_baseS0_RS_");

static bool is_header(const Node* node) { return !node->black && node->parent->parent == node; }
static Node* child(Node* node, bool right) { return right ? node->right : node->left; }

// Both children are always written. A store to one or the other would blur which bytes of a node hold pointers.
static void attach(Node* node, bool wanted, bool right, Node* target) {
    Node *left = node->left, *other = node->right;
    node->left = wanted && !right ? target : left;
    node->right = wanted && right ? target : other;
}

static Node* step(Node* node, bool right) {
    if (child(node, right)) {
        for (node = child(node, right); child(node, !right);) node = child(node, !right);
        return node;
    }
    while (!is_header(node->parent) && node == child(node->parent, right)) node = node->parent;
    return node->parent;
}

Node* next(Node* node) { return step(node, true); }
Node* next_const(Node* node) { return next(node); }
Node* previous(Node* node) { return is_header(node) ? node->right : step(node, false); }
Node* previous_const(Node* node) { return previous(node); }

// Swap a node with its parent, keeping the order.
static void lift(Node* node, Node* header) {
    Node *parent = node->parent, *above = parent->parent;
    const bool right = node == parent->right;
    Node *inner = child(node, !right), *root = header->parent;
    attach(parent, true, right, inner);
    if (inner) inner->parent = parent;
    attach(above, above != header, parent == above->right, node);
    header->parent = above == header ? node : root;
    node->parent = above;
    attach(node, true, !right, parent);
    parent->parent = node;
}

// Red-black insertion: Cormen, Leiserson, Rivest and Stein, Introduction to Algorithms, section 13.3.
void insert(bool left, Node* node, Node* parent, Node* header) {
    node->black = 0, node->parent = parent, node->left = node->right = 0;
    if (parent == header) {
        header->parent = header->left = header->right = node;
    } else {
        attach(parent, true, !left, node);
        attach(header, parent == child(header, !left), !left, node);
    }
    while (node != header->parent && !(parent = node->parent)->black) {
        Node* above = parent->parent;
        const bool right = parent == above->right;
        Node* uncle = child(above, !right);
        above->black = 0;
        if (uncle && !uncle->black) {
            parent->black = uncle->black = 1;
            node = above;
            continue;
        }
        if (node == child(parent, !right)) lift(parent = node, header);
        parent->black = 1;
        lift(parent, header);
        break;
    }
    header->parent->black = 1;
}

typedef struct Link {
    struct Link *next, *previous;
} Link;

void hook(Link*, Link*) __asm__("_ZNSt8__detail15_List_node_base7_M_hookEPS0_");
void unhook(Link*) __asm__("_ZNSt8__detail15_List_node_base9_M_unhookEv");

void hook(Link* link, Link* before) {
    link->next = before, link->previous = before->previous;
    link->previous->next = before->previous = link;
}

void unhook(Link* link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
}
